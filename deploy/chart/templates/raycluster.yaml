apiVersion: ray.io/v1
kind: RayCluster
metadata: {{- include "millpond.metadata" . | nindent 2 }}
spec:
  rayVersion: {{ quote .Values.rayVersion }}
  authOptions:
    mode: token
    {{- with .Values.authentication.secretName }}
    secretName: {{ quote . }}
    {{- end }}
  enableInTreeAutoscaling: {{ .Values.worker.autoscaling.enabled }}
  {{- if .Values.worker.autoscaling.enabled }}
  autoscalerOptions:
    version: v2
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    securityContext: {{- toYaml (.Values.securityContext | default dict) | nindent 6 }}
  {{- end }}
  headGroupSpec:
    rayStartParams:
      {{- /* Millpond starts a worker on each node that has CPUs. Its data does not pass through Ray's object store,
      which would otherwise be sized at 30% of the memory. */}}
      num-cpus: "0"
      object-store-memory: "200000000"
    template: {{- include "millpond.pod" (dict "root" . "role" "scheduler") | nindent 6 }}
  workerGroupSpecs:
    - groupName: worker
      {{- include "millpond.replicas" . | nindent 6 }}
      rayStartParams:
        object-store-memory: "200000000"
      template: {{- include "millpond.pod" (dict "root" . "role" "worker") | nindent 8 }}
