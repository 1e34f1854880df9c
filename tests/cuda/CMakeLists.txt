# The tests of retain::cuda.
