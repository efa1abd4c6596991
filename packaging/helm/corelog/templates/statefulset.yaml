apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "corelog.name" . }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "corelog.name" . }}-nodes
  replicas: {{ .Values.replicas }}
  # No node is ready until a majority runs, so they must start together.
  podManagementPolicy: Parallel
  # An upgrade replaces one pod, and waits until its replicas are in sync again.
  updateStrategy:
    type: RollingUpdate
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corelog.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      # A stop hands over leadership and writes everything out. A kill after this loses nothing.
      terminationGracePeriodSeconds: 120
      {{- include "corelog.pod" . | nindent 6 }}
      {{- if not .Values.shareNodes }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "corelog.labels" . | nindent 18 }}
      {{- end }}
      containers:
        - name: corelog
          {{- include "corelog.container" . | nindent 10 }}
          args:
            - serve
            {{- include "corelog.settings" (dict "settings" .Values.settings "prefix" "") | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: CORELOG_NODE_ID, value: hostname}
            - {name: CORELOG_ADVERTISE, value: "$(POD_NAME).{{ include "corelog.domain" . }}:9092"}
            - {name: CORELOG_CLUSTER_LISTEN, value: "0.0.0.0:9093"}
            - {name: CORELOG_PEERS, value: {{ include "corelog.peers" . | quote }}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: cluster, containerPort: 9093}
            - {name: metrics, containerPort: 9644}
          # /health also answers during a long recovery.
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 4
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes: {{ toJson .Values.volumes }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ ternary "" . (eq . "-") | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
