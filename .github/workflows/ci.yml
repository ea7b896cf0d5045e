name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    # The tests unpack NVIDIA's 470 driver and disassembler from Debian 12's packages.
    container:
      image: debian:12
      options: --init --cap-add SYS_PTRACE --shm-size 1g
    timeout-minutes: 60
    steps:
      - name: Install what the build starts from
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends \
            binutils ca-certificates git make procps python3 python3-venv strace
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: bash .ci/run
