name: lab
task: {kind: external, direction: minimize, score_pattern: 'error: ([0-9.]+)'}
agent: none
space: {lr: {low: 1e-4, high: 0.5, log: true, default: 0.001}}
budget: {trials: 30}
