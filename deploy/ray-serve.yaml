# serve run deploy/ray-serve.yaml
http_options:
  host: 127.0.0.1   # 0.0.0.0 to serve other machines
  port: 8000

applications:
  - name: guard-proxy
    import_path: guard_proxy.integrations.ray_serve:build
    args:
      policy: /etc/guard-proxy/policy.yaml   # on every node
    deployments:
      - name: GuardProxy
        autoscaling_config:
          min_replicas: 2
          max_replicas: 20
          target_ongoing_requests: 50
