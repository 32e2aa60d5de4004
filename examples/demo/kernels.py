import torch


def running_mean(values):
    total = torch.zeros(values.shape[1], device=values.device)
    for row in values:
        total += row.to(total.dtype)
    return (total / len(values)).float()


def gelu(values):
    return torch.nn.functional.gelu(values, approximate="tanh")
