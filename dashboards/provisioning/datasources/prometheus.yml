apiVersion: 1
datasources:
  - name: Prometheus
    uid: gradsync-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # No less than the scrape interval: rates are taken over four times this.
      timeInterval: 5s
