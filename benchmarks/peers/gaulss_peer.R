# mgcv's gaulss point fit with P-splines, by the faster of its optimisers. A run is one row: the estimate.

suppressMessages(library(mgcv))
source("benchmarks/peers/job.R")

fit <- function(optimizer) {
  seconds <- system.time(fitted <- gam(formulas, gaulss(), data, optimizer = optimizer))[["elapsed"]]
  list(fitted = fitted, seconds = seconds)
}
optimizers <- list(newton = c("outer", "newton"), bfgs = c("outer", "bfgs"), efs = "efs")
invisible(fit("efs"))  # loads what mgcv loads lazily
best <- names(which.min(sapply(optimizers, function(optimizer) fit(optimizer)$seconds)))
for (index in seq_len(settings$repeats)) {
  with(fit(optimizers[[best]]), {
    log_sigma <- -log(predict(fitted, probes, type = "response")[, 2])
    write_run(index, best, seconds, 1, t(c(coef(fitted)[c("(Intercept)", linear)], log_sigma)))
  })
}
