apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "corelog.name" . }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
