"""Plays one episode with an exported policy, and with neither TensorFlow nor a3c_ps.

    pip install gymnasium onnxruntime  # Or ai-edge-litert. Atari needs ale-py and opencv-python.
    python examples/play_export.py runs/pole/policy.onnx

It covers vectors and Atari games with their default settings, with or without an LSTM.
"""

import collections
import json
import sys
import zipfile

import gymnasium
import numpy as np


def load(path: str):
    """Returns the protocol, and a function from named inputs to named outputs."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        protocol = json.loads(session.get_modelmeta().custom_metadata_map["protocol"])
        return protocol, lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("protocol.json")), Interpreter(path).get_signature_runner()


def make_env(settings: dict) -> gymnasium.Env:
    """Returns an environment whose observations are single frames, as the policy knows them."""
    if not settings["width"]:
        return gymnasium.wrappers.FlattenObservation(gymnasium.make(settings["env"]))
    name, sticky = settings["env"], settings["sticky_actions"]
    name = name if "-v" in name else f"ALE/{name.title().replace('_', '')}-v5"
    env = gymnasium.make(f"ale_py:{name}", frameskip=1, repeat_action_probability=sticky)
    size = settings["width"], settings["height"]
    skip = int(settings["frame_skip"])
    return gymnasium.wrappers.AtariPreprocessing(env, frame_skip=skip, screen_size=size)


def play(path: str) -> float:
    protocol, policy = load(path)
    env, inputs = make_env(protocol["environment"]), protocol["inputs"]
    stack, dtype = inputs["observations"]["shape"][1], inputs["observations"]["dtype"]
    state = {"state": np.zeros((1, inputs["state"]["shape"][1]), "f")} if "state" in inputs else {}
    frame, _ = env.reset(seed=0)
    frames, score, over = collections.deque([frame] * stack, stack), 0.0, False
    while not over:
        outputs = policy(observations=np.array([frames], dtype), **state)
        if state:
            state["state"] = outputs.get("next_state", outputs.get("state"))
        frame, reward, terminated, truncated, _ = env.step(outputs["actions"][0])
        frames.append(frame)
        score, over = score + float(reward), terminated or truncated
    return score


if __name__ == "__main__":
    print(f"Score {play(sys.argv[1]):g}")
