import torch

# The CPU sums logarithms in float32, and its gradients are further from float64's than ours.
IN_FLOAT64 = dict.fromkeys(["nn.functional.ctc_loss", "nn.CTCLoss"], (torch.float32,))
