"""A completions API on this machine that wraps a real model, and answers as vLLM does."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
import transformers


@dataclass
class Served:
    network: torch.nn.Module
    tokenizer: transformers.PreTrainedTokenizerBase
    url: str = ""
    prompts: list = field(default_factory=list)
    # The key of each request, and the statuses that the next ones get. None lets one through.
    keys: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    # What a faulty server does to a prompt.
    change: object = staticmethod(lambda ids: ids)

    def choice(self, index, ids):
        self.prompts.append(ids)
        ids = self.change(ids)
        with torch.no_grad():
            log_probs = self.network(torch.tensor([ids])).logits[0].log_softmax(1)
        best, ids = log_probs.max(1), [*ids, int(log_probs[-1].argmax())]
        logprobs = {
            "tokens": self.tokenizer.convert_ids_to_tokens(ids),
            "token_logprobs": [None, *log_probs[range(len(ids) - 1), ids[1:]].tolist()],
            "top_logprobs": [None, *({"best": value} for value in best.values.tolist())],
        }
        return {"index": index, "text": self.tokenizer.decode(ids), "logprobs": logprobs}


@contextmanager
def serve(model):
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    served = Served(network.eval(), transformers.AutoTokenizer.from_pretrained(model))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served.keys.append(key := self.headers["Authorization"])
            status = (served.statuses and served.statuses.pop(0)) or 200
            if status == 200:
                reply = {"choices": [served.choice(*each) for each in enumerate(request["prompt"])]}
            else:
                reply = {"error": f"Nothing for {key} at {self.path}"}
            body = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        served.url = f"http://127.0.0.1:{server.server_port}/v1/completions"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()
