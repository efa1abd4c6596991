# The address that clients start from.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "corelog.name" . }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  selector: {{- include "corelog.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
---
# A name for each pod. The nodes must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "corelog.name" . }}-nodes
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "corelog.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: cluster, port: 9093, targetPort: cluster}
    - {name: metrics, port: 9644, targetPort: metrics}
