"""The devices that kernels run on, and the kernels that several families of methods share."""
