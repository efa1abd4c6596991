{{/* Short enough for the pods' names and for the label of their revision. */}}
{{- define "corelog.name" -}}
{{- $name := ternary .Release.Name (printf "%s-corelog" .Release.Name) (contains "corelog" .Release.Name) -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = printf "corelog-%s" .Release.Name }}{{ end -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "corelog.labels" -}}
app.kubernetes.io/name: corelog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each pod's name is a host in this domain. */}}
{{- define "corelog.domain" -}}
{{ include "corelog.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "corelog.peers" -}}
{{- $peers := list -}}
{{- range $id := until (int .Values.replicas) -}}
{{- $host := printf "%s-%d.%s" (include "corelog.name" $) $id (include "corelog.domain" $) -}}
{{- $peers = append $peers (printf "%d@%s:9093" $id $host) -}}
{{- end -}}
{{- join "," $peers -}}
{{- end }}

{{- define "corelog.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {{ toJson .Values.seccompProfile }}
{{- end }}

{{- define "corelog.container" -}}
{{- $repository := required "set image.repository to where you have pushed the image" .Values.image.repository -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" -}}
image: {{ printf "%s:%s" $repository $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/*
One --set for each setting. `helm --set settings.num.partitions=8` nests the parts of a name.
Kubernetes would expand $(NAME) in an argument.
*/}}
{{- define "corelog.settings" -}}
{{- range $key, $value := .settings }}
{{- $name := printf "%s%s" $.prefix $key }}
{{- if kindIs "map" $value }}
{{- include "corelog.settings" (dict "settings" $value "prefix" (printf "%s." $name)) }}
{{- else if not (kindIs "invalid" $value) }}
{{- $own := "^(corelog.)?(metrics.listen|cluster.listen|(cluster.)?peers|node.id|log.dirs|data.dir)$" }}
{{- if regexMatch $own (lower $name) }}{{ fail (printf "the chart sets %s itself; remove it from settings" $name) }}{{ end }}
{{- $text := toJson $value }}
{{- if kindIs "string" $value }}{{ $text = $value }}{{ end }}
{{- if kindIs "slice" $value }}{{ $text = join "," $value }}{{ end }}
- {{ printf "--set=%s=%s" $name $text | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}
