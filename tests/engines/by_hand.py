"""What a pipeline should answer, worked out without neat's stages."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import neatctl as neat


def litert(model, array):
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def arrays(tensors):
    found = []
    for tensor in tensors:
        with tensor.map(neat.MapMode.READ) as mapping:
            found.append(mapping.array.copy())
    return found


def planes(frame):
    with frame.map(neat.MapMode.READ) as mapping:
        return [np.array(plane) for plane in mapping.planes]
