"""Records a step's kernels once and replays them: a CUDA graph on a GPU, a tape on a CPU."""
