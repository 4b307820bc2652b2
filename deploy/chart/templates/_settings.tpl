{{/* What both files say. A client hands its workers' settings to every node, so limits are only in the workers' own. */}}
{{- define "millpond.settings" -}}
version = 1
address = "auto"
cluster_id = {{ toJson .Values.clusterId }}
scratch = "/var/lib/millpond/scratch"
disk_budget = "{{ int64 .Values.worker.outOfCore.diskBudgetMB }}MB"
{{- end }}

{{- define "millpond.tables" -}}
{{- $replicas := include "millpond.replicas" . | fromYaml -}}
[cluster]
min_workers = {{ int $replicas.minReplicas }}
max_workers = {{ max 1 $replicas.maxReplicas }}
idle_seconds = {{ int .Values.worker.autoscaling.idleSeconds }}
{{- if eq .Values.shuffleData.type "sharedVolume" }}

[shuffle]
path = "/var/lib/millpond/shuffle"
{{- else if eq .Values.shuffleData.type "s3" }}

[shuffle]
path = {{ required "shuffleData.s3.url must name a bucket, as in s3://bucket/prefix" .Values.shuffleData.s3.url | toJson }}
{{- end }}
{{- end }}

{{- define "millpond.schedulerFile" -}}
{{ include "millpond.settings" . }}

{{ include "millpond.tables" . }}
{{- end }}

{{- define "millpond.workerFile" -}}
{{- $limit := include "millpond.workerMemory" . | float64 -}}
{{- $budget := float64 .Values.worker.outOfCore.memoryBudgetFraction -}}
{{- $threshold := .Values.worker.outOfCore.oomKillThresholdMB | default 0 | int64 -}}
{{- if and (include "millpond.workerMemory" .) (lt $limit 1e9) -}}
{{- fail (printf "the workers' memory limit is %d bytes, and Ray and Millpond need at least 1G" (int64 $limit)) -}}
{{- end -}}
{{- $kill := 0.95 -}}
{{- if and $limit $threshold }}{{ $kill = divf (mulf $threshold 1e6) $limit }}{{ end -}}
{{- if gt $kill 1.0 }}{{ fail "worker.outOfCore.oomKillThresholdMB is above the workers' memory limit" }}{{ end -}}
{{- if ge $budget $kill -}}
{{- fail (printf "worker.outOfCore.memoryBudgetFraction must be below the kill threshold, which is %.2f of the memory limit" $kill) -}}
{{- end -}}
{{ include "millpond.settings" . }}
{{- if $limit }}
memory_limit = {{ int64 $limit }}
{{- end }}
{{- with include "millpond.workerCpus" . }}
cpus = {{ . }}
{{- end }}

[memory]
{{- /* The lower rungs keep their proportion to the budget, so that any budget leaves them in order. */}}
target_fraction = {{ mulf $budget 0.75 }}
spill_fraction = {{ mulf $budget 0.875 }}
pause_fraction = {{ $budget }}
budget_fraction = {{ $budget }}
{{- if $threshold }}
kill_threshold = "{{ $threshold }}MB"
{{- else }}
kill_fraction = {{ $kill }}
{{- end }}

{{ include "millpond.tables" . }}
{{- end }}
