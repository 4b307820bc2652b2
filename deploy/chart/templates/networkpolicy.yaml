{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "millpond.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "millpond.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* Ray and Arrow Flight use ports that are chosen as they start. */}}
    - from:
        - podSelector:
            matchLabels: {{- include "millpond.selector" . | nindent 14 }}
    {{- with .Values.networkPolicy.clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - {protocol: TCP, port: 8265}
    {{- end }}
{{- end }}
