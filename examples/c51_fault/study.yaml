# The Rainbow space, with a trainer whose C51 head is faulty. Search finds the fault by itself.
name: c51-fault
task: {kind: command, command: [python, train.py]}
budget: {trials: 80}
