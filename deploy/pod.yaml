# llama-server with 8 GiB of a card. See docs/guide/kubernetes.md.
# Every pod of the cluster can reach it, so it asks for a key. Make one first:
#   kubectl create secret generic chat --from-literal=api-key="$(openssl rand -hex 24)"
apiVersion: v1
kind: Pod
metadata:
  name: chat
spec:
  runtimeClassName: nvidia
  containers:
    - name: server
      image: localhost/oldflame-llama:latest
      imagePullPolicy: IfNotPresent
      args: [--host, 0.0.0.0, --port, "8080", --api-key, $(API_KEY), -m, /models/chat.gguf]
      env:
        - name: API_KEY
          valueFrom:
            secretKeyRef:
              name: chat
              key: api-key
      ports:
        - containerPort: 8080
      readinessProbe:
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 2
      resources:
        limits:
          oldflame.dev/memory: 32  # units of 256 MiB
      volumeMounts:
        - name: models
          mountPath: /models
          readOnly: true
  volumes:
    - name: models
      hostPath:
        path: /var/lib/models
