name: line-fit
task: {kind: command, command: [python, train.py], direction: minimize}
agent: none
space:
  rate: {low: 1e-4, high: 3.0, log: true, default: 0.01}
  optimiser: {choices: [plain, momentum]}
  momentum: {low: 0.5, high: 0.99, active_when: {optimiser: [momentum]}}
budget: {trials: 30}
training: {epochs: 6}
