{{/* KubeRay adds to this name, and accepts 53 characters at most. */}}
{{- define "millpond.name" -}}
{{- $name := ternary .Release.Name (printf "%s-millpond" .Release.Name) (contains "millpond" .Release.Name) | replace "." "-" -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = printf "millpond-%s" $name }}{{ end -}}
{{- if gt (len $name) 44 }}{{ $name = printf "%s-%s" (trunc 35 $name) (sha256sum .Release.Name | trunc 8) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* app.kubernetes.io/name is left to KubeRay, whose service selects by it. */}}
{{- define "millpond.selector" -}}
app.kubernetes.io/part-of: millpond
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "millpond.metadata" -}}
name: {{ include "millpond.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "millpond.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* A Kubernetes quantity as a plain number. */}}
{{- define "millpond.number" -}}
{{- $units := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 -}}
{{- $number := regexFind "^[0-9.]+([eE][-+]?[0-9]+)?" (toString .) -}}
{{- $unit := trimPrefix $number (toString .) -}}
{{- if or (not $number) (not (hasKey $units $unit)) }}{{ fail (printf "%v is not a quantity such as 14.31Gi or 3770m" .) }}{{ end -}}
{{- mulf (float64 $number) (get $units $unit) -}}
{{- end }}

{{- define "millpond.bytes" -}}
{{- include "millpond.number" . | float64 | floor | int64 -}}
{{- end }}

{{/* Each of these two is empty where the values do not say. */}}
{{- define "millpond.workerMemory" -}}
{{- with dig "limits" "memory" "" (.Values.worker.deployment.runtimeContainer.resources | default dict) }}{{ include "millpond.bytes" . }}{{ end -}}
{{- end }}

{{- define "millpond.workerCpus" -}}
{{- $resources := .Values.worker.deployment.runtimeContainer.resources | default dict -}}
{{- with dig "limits" "cpu" "" $resources | default (dig "requests" "cpu" "" $resources) }}{{ include "millpond.number" . }}{{ end -}}
{{- end }}

{{- define "millpond.replicas" -}}
{{- $scaling := .Values.worker.autoscaling -}}
{{- $count := int .Values.worker.deployment.replicas -}}
{{- $least := ternary (int $scaling.minReplicas) $count $scaling.enabled -}}
{{- $most := ternary (int $scaling.maxReplicas) $count $scaling.enabled -}}
{{- if gt $least $most }}{{ fail "worker.autoscaling.minReplicas must not be above maxReplicas" }}{{ end -}}
{{- if and $scaling.enabled (not (include "millpond.workerCpus" .)) -}}
{{- fail "Ray's autoscaler needs worker.deployment.runtimeContainer.resources.requests.cpu, or a CPU limit" -}}
{{- end -}}
replicas: {{ $count | max $least | min $most }}
minReplicas: {{ $least }}
maxReplicas: {{ $most }}
{{- end }}
