apiVersion: 1
providers:
  - name: gradsync
    type: file
    options:
      path: /etc/grafana/dashboards
