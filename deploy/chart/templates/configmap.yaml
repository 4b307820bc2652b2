apiVersion: v1
kind: ConfigMap
metadata: {{- include "millpond.metadata" . | nindent 2 }}
data:
  scheduler.toml: | {{- include "millpond.schedulerFile" . | nindent 4 }}
  worker.toml: | {{- include "millpond.workerFile" . | nindent 4 }}
