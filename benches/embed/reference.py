"""all-MiniLM-L6-v2 on ONNX Runtime's CPU provider, batched as Sentence Transformers does."""

import numpy as np
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

BATCH, MOST_TOKENS, WIDTH = 32, 256, 384


class OnnxModel:
    def __init__(self, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        tokenizer = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
        self._tokenizer = tokenizers.Tokenizer.from_file(tokenizer).compile()

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        order = np.argsort([len(text) for text in texts])
        sums = np.empty((len(texts), WIDTH), np.float32)
        for batch in np.split(order, range(BATCH, len(texts), BATCH)):
            encodings = self._tokenizer.encode_batch(
                [texts[index] for index in batch],
                padding=tokenizers.Padding(),
                truncation=tokenizers.Truncation(MOST_TOKENS),
            )
            ids = np.array([encoding.ids for encoding in encodings])
            mask = np.array([encoding.attention_mask for encoding in encodings])
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            sums[batch] = (self._session.run(None, inputs)[0] * mask[:, :, None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
