kind: Connection
name: sample
url: sqlite:///sample.sqlite
roles: [analyst]
---
kind: Principal
name: monthly
bot: true
roles: [analyst]
---
kind: Recipient
name: board
webhook: {url: "${DEMO_WEBHOOK_URL}", secret: "${DEMO_WEBHOOK_SECRET}"}
