{{- if and (eq .Values.shuffleData.type "sharedVolume") (not .Values.shuffleData.sharedVolume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "millpond.metadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteMany]
  {{- include "millpond.storage" .Values.shuffleData.sharedVolume | nindent 2 }}
{{- end }}
