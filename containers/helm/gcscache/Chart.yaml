apiVersion: v2
name: gcscache
description: A cache for Google Cloud Storage, made of the Local SSDs of all nodes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
