name: Bug
description: A program gives a wrong result, fails, hangs or falls back to the CPU under Oldflame.
body:
  - type: textarea
    id: command
    attributes:
      label: What you ran
      description: Give the command, the model, and the version of llama.cpp, Ollama, PyTorch or ONNX Runtime.
    validations:
      required: true
  - type: textarea
    id: outcome
    attributes:
      label: What happened, and what you expected
      description: Include every line that starts with `oldflame:`.
    validations:
      required: true
  - type: dropdown
    id: safe-mode
    attributes:
      label: Does it also happen with OLDFLAME_SAFE=1?
      options: ["I have not tried", "Yes", "No"]
  - type: textarea
    id: doctor
    attributes:
      label: The output of `oldflame doctor`
      description: It includes the paths of your tools, which you may remove.
      render: text
    validations:
      required: true
