apiVersion: v2
name: corelog
description: A Kafka-compatible commit log that acknowledges a record only when it is on disk
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
