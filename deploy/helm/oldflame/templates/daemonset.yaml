apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "oldflame.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "oldflame.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "oldflame.labels" . | nindent 8 }}
      {{- if .Values.metrics.enabled }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: device-plugin
          {{- include "oldflame.container" . | nindent 10 }}
          args:
            - --resource={{ .Values.resourceName }}
            - --reserve={{ .Values.reserve }}
            - --check-seconds={{ .Values.checkSeconds }}
            - --share-dir={{ .Values.shareDir }}
            {{- if .Values.perCard }}
            - --per-card
            {{- end }}
          env:
            {{- include "oldflame.listsCards" . | nindent 12 }}
          securityContext:
            runAsUser: 0  # the kubelet's sockets are root's
            {{- include "oldflame.confined" . | nindent 12 }}
          volumeMounts:
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
            - name: pod-resources
              mountPath: /var/lib/kubelet/pod-resources
              readOnly: true
            - name: ledgers
              mountPath: {{ .Values.shareDir }}
        {{- if .Values.metrics.enabled }}
        - name: metrics
          {{- include "oldflame.container" . | nindent 10 }}
          command: [oldflame, metrics, --host=0.0.0.0, --port={{ .Values.metrics.port }}]
          env:
            {{- include "oldflame.listsCards" . | nindent 12 }}
            - name: OLDFLAME_SHARE_DIR
              value: /run/oldflame
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
          securityContext:
            runAsNonRoot: true
            {{- include "oldflame.confined" . | nindent 12 }}
          volumeMounts:
            - name: ledgers
              mountPath: /run/oldflame
              readOnly: true
        {{- end }}
      volumes:
        - name: device-plugins
          hostPath:
            path: {{ .Values.kubeletDir }}/device-plugins
            type: Directory
        - name: pod-resources
          hostPath:
            path: {{ .Values.kubeletDir }}/pod-resources
            type: Directory
        - name: ledgers
          hostPath:
            path: {{ .Values.shareDir }}
            type: DirectoryOrCreate
