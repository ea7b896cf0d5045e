name: Request
description: Ask for a model, an operator, a host version or a feature.
body:
  - type: textarea
    id: goal
    attributes:
      label: What you want to run, and on which card
      description: If Oldflame reported a fallback to the CPU, paste that line.
    validations:
      required: true
