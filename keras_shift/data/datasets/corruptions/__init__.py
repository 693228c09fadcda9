"""The 19 corruptions of Hendrycks and Dietterich (2019), for any image array."""
