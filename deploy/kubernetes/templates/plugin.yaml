apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-plugin
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: clmux-device-plugin
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "clmux.pod" . | nindent 6 }}
      containers:
        - name: plugin
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command:
            - clmux-device-plugin
            - --own-pod={{ .Release.Namespace }}/$(POD_NAME)
            - --shares={{ .Values.shares }}
            - --context-mib={{ .Values.contextMiB }}
            {{- with toString .Values.devices }}
            - {{ printf "--devices=%s" . | quote }}
            {{- end }}
            {{- range .Values.sharedNamespaces }}
            - {{ printf "--share-context=%v" . | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          securityContext:
            {{- include "clmux.security" . | nindent 12 }}
            capabilities:
              drop: [ALL]
              {{- if not .Values.daemon.enabled }}
              # The service's socket belongs to the user clmux.
              add: [DAC_OVERRIDE]
              {{- end }}
          volumeMounts:
            - {name: sockets, mountPath: /run/clmux, readOnly: true}
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pods, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: files, mountPath: /var/lib/clmux-device-plugin}
      volumes:
        - {name: sockets, hostPath: {path: /run/clmux, type: DirectoryOrCreate}}
        # The kubelet keeps this one here, whatever its own directory is.
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pods, hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletDir | quote }}, type: Directory}}
        - {name: files, hostPath: {path: /var/lib/clmux-device-plugin, type: DirectoryOrCreate}}
