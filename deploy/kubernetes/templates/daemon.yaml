{{- if .Values.daemon.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-daemon
data:
  clmux.toml: {{ toJson .Values.daemon.config }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-daemon
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: clmux-daemon
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *labels
      annotations:
        # A new configuration restarts the daemon.
        clmux.dev/config: {{ sha256sum .Values.daemon.config | quote }}
    spec:
      {{- include "clmux.pod" . | nindent 6 }}
      # It tells its clients apart by their process ids.
      hostPID: true
      # Workers save their sessions' buffers before they leave.
      terminationGracePeriodSeconds: 120
      containers:
        - name: daemon
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [clmuxd, --dir=/run/clmux, --state-dir=/var/lib/clmux, --config=/etc/clmux/clmux.toml]
          env:
            - {name: CACHE_DIRECTORY, value: /var/cache/clmux}
            # PoCL lists no device unless it can write its cache.
            - {name: XDG_CACHE_HOME, value: /var/cache/clmux}
          securityContext:
            {{- include "clmux.security" . | nindent 12 }}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sockets, mountPath: /run/clmux}
            - {name: state, mountPath: /var/lib/clmux}
            - {name: config, mountPath: /etc/clmux, readOnly: true}
            - {name: cache, mountPath: /var/cache/clmux}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: sockets, hostPath: {path: /run/clmux, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/clmux, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ .Release.Name }}-daemon}}
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
{{- end }}
