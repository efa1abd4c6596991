image:
  # Build the image from the repository's Dockerfile, and push it to your own registry.
  repository: ""
  # The chart's appVersion, if it is empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Before you lower this, drain and remove the nodes that will go.
replicas: 3

storage:
  size: 100Gi
  # The cluster's default class if it is empty, and none if it is "-".
  # Choose one with ext4 or XFS on a local drive.
  className: ""

# The broker derives its cores and its memory budget from the limits.
resources:
  requests: {cpu: 2, memory: 2Gi}
  limits: {cpu: 2, memory: 2Gi}

# Broker settings, such as `num.partitions: 8`. `corelog serve --list-settings` describes them.
settings: {}

# The runtime's default profile blocks io_uring, so the broker uses epoll. To allow io_uring, put
# packaging/seccomp.json on each Kubernetes node, and write
# {type: Localhost, localhostProfile: corelog.json}.
seccompProfile:
  type: RuntimeDefault

# Whether two brokers may share a Kubernetes node. Losing it can then lose records.
shareNodes: false
nodeSelector: {}
tolerations: []
podAnnotations: {}

# For certificates, for example.
env: []
volumes: []
volumeMounts: []

clusterDomain: cluster.local
