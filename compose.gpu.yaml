# Gives the service this machine's GPUs. It needs the NVIDIA Container Toolkit:
# docker compose -f compose.yaml -f compose.gpu.yaml up --build --detach
services:
  hpo:
    build:
      args:
        DEVICE: ${DEVICE:-cuda}  # cu126 for a driver below 580, a V100 or a P100
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
