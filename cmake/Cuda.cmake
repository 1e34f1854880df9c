# retain::cuda.
option(RETAIN_CUDA "Build the CUDA kernels, if the CUDA Toolkit is found" ON)
add_library(retain_cuda INTERFACE)
add_library(retain::cuda ALIAS retain_cuda)
