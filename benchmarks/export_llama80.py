"""Exports a Llama of 80 narrow layers with seeded random weights: about 18,000 nodes.

python -m benchmarks.export_llama80 FILE
"""

import sys
import warnings

import torch
import transformers


class Logits(torch.nn.Module):
    def __init__(self, net: transformers.LlamaForCausalLM) -> None:
        super().__init__()
        self.model, self.lm_head = net.model, net.lm_head

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden = self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return self.lm_head(hidden)


def export(path: str) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=80,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        use_cache=False,
        attn_implementation="eager",
    )
    net = Logits(transformers.LlamaForCausalLM(config)).eval()
    with torch.no_grad():  # The exporter would merge equal norm weights.
        for parameter in net.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.02 * torch.randn_like(parameter))
    mask = torch.ones(2, 7, dtype=torch.int64)
    mask[1, -1] = 0
    names = ["input_ids", "attention_mask", "logits"]
    torch.onnx.export(
        net,
        (torch.randint(3, 100, (2, 7)), mask),
        path,
        input_names=names[:2],
        output_names=names[2:],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in names},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export(sys.argv[1])
