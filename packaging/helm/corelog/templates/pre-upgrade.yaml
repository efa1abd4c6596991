{{- $name := include "corelog.name" . }}
{{- $running := dig "spec" "replicas" .Values.replicas (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
# Kubernetes may replace a pod while another is down, which would leave no majority. So an upgrade
# starts only if every node that stays is ready.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-ready
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      {{- include "corelog.pod" . | nindent 6 }}
      containers:
        {{- range $id := until (int (min $running .Values.replicas)) }}
        - name: node-{{ $id }}
          {{- include "corelog.container" $ | nindent 10 }}
          args: [health, "--metrics-listen={{ $name }}-{{ $id }}.{{ include "corelog.domain" $ }}:9644"]
          resources:
            limits: {cpu: 100m, memory: 64Mi}
        {{- end }}
