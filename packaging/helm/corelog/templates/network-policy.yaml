# Nodes trust whoever reaches the cluster port, so only the release's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "corelog.name" . }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "corelog.labels" . | nindent 14 }}
    - ports:
        # Some network plug-ins ignore endPort.
        - {port: 9092}
        - {port: 9644}
        - {port: 1, endPort: 9092}
        - {port: 9094, endPort: 65535}
