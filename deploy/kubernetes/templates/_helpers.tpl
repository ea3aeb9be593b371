{{/* What both pods have. Neither calls the API server. */}}
{{- define "clmux.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
priorityClassName: system-node-critical
hostNetwork: {{ .Values.hostNetwork }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* Root, which owns the node's directories, with none of root's powers. */}}
{{- define "clmux.security" -}}
runAsUser: 0
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- end }}
