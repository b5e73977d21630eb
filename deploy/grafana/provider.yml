apiVersion: 1
providers:
  - name: peerpick
    type: file
    options:
      path: /etc/grafana/dashboards
