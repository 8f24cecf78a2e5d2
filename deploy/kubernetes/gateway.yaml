# A gateway that the cluster's apps share, at http://guard-proxy/v1. docs/deployment.md says how to make its policy
# and its secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guard-proxy
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: guard-proxy}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: guard-proxy}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below would add GUARD_PROXY_PORT and its like to the environment.
      enableServiceLinks: false
      # The preStop pause and --grace, and time to flush the decision log.
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: guard-proxy}
      containers:
        - name: guard-proxy
          image: guard-proxy:0.1.0
          args: [serve, --policy, /etc/guard-proxy/policy.yaml, --host, 0.0.0.0, --log-format, json, --grace, "300"]
          envFrom:
            - secretRef: {name: guard-proxy}
          ports:
            - {name: http, containerPort: 8080}
          # One worker fills one core, so the autoscaler adds pods, not workers.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # A stopping pod gets new connections until every node has heard that it is stopping.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a file mounted with subPath never sees a changed ConfigMap.
            - {name: policy, mountPath: /etc/guard-proxy, readOnly: true}
            - {name: data, mountPath: /var/lib/guard-proxy}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: guard-proxy-policy}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: guard-proxy
spec:
  selector: {app.kubernetes.io/name: guard-proxy}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: guard-proxy
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: guard-proxy}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: guard-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: guard-proxy}
