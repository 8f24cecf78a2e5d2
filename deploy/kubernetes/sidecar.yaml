# An app with a guard of its own, which only the pod can reach. It runs the default policy and passes the app's own
# API key upstream. Put your image in place of `your-app`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: your-app
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: your-app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: your-app}
    spec:
      securityContext:
        fsGroup: 10001
      initContainers:
        # With restartPolicy, this is a sidecar: it is ready before the app starts, and is stopped after it.
        - name: guard-proxy
          restartPolicy: Always
          image: guard-proxy:0.1.0
          args: [serve, --upstream, "https://api.openai.com/v1", --log-format, json]
          env:
            # So that every pod gives a value the same placeholder.
            - name: GUARD_PROXY_REDACTION_KEY
              valueFrom:
                secretKeyRef: {name: guard-proxy, key: GUARD_PROXY_REDACTION_KEY}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 3Gi}
          # The kubelet's own HTTP probes cannot reach the pod's loopback.
          startupProbe:
            exec: &health
              command:
                - python
                - -c
                - >-
                  import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz');
                  raise SystemExit(c.getresponse().status != 200)
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: *health
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: guard-data, mountPath: /var/lib/guard-proxy}
            - {name: guard-tmp, mountPath: /tmp}
      containers:
        - name: your-app
          image: your-app
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8080/v1"}
      volumes:
        - {name: guard-data, emptyDir: {}}
        - {name: guard-tmp, emptyDir: {}}
