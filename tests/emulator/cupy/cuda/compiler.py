from cupy._engine.errors import CompileException

__all__ = ["CompileException"]
