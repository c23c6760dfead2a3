"""What a fit returns: labels and delegation, with the mathematics in `nlinfer.inference`."""
