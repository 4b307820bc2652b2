apiVersion: v2
name: millpond
description: Millpond on a Ray cluster that KubeRay runs
type: application
version: 0.1.0
appVersion: "0.1.0"
