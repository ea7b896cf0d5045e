name: Report from a real card
description: Share what `oldflame report` found on your card, whether it passed or failed.
title: "Report: "
body:
  - type: markdown
    attributes:
      value: |
        Run `oldflame report` while the card is idle. It needs no network, and writes one Markdown
        file without the card's UUID, your host name or your home folder. Put the card's name in the title.
  - type: textarea
    id: report
    attributes:
      label: The report
      description: Paste the file's text, or drag the file here.
    validations:
      required: true
  - type: textarea
    id: machine
    attributes:
      label: Anything unusual about the machine
      description: For example, a riser cable, a virtual machine, a power limit, or a display on the card.
