apiVersion: v2
name: clmux
description: Pods share a node's OpenCL devices
version: 0.1.0
appVersion: 0.1.0
