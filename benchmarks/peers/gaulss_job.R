# Seconds of mgcv's gaulss point fit, by its quicker optimiser: Rscript gaulss_job.R DATA.csv MEAN SIGMA

suppressMessages(library(mgcv))
given <- commandArgs(TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
formulas <- list(as.formula(given[2]), as.formula(paste("~", given[3])))
seconds <- function(optimizer, limit = Inf) {
  setTimeLimit(elapsed = limit)
  on.exit(setTimeLimit())
  began <- Sys.time()
  tryCatch({
    suppressWarnings(gam(formulas, gaulss(), table, optimizer = optimizer))
    as.numeric(Sys.time() - began, units = "secs")
  }, error = function(e) Inf)
}
optimizers <- list("efs", c("outer", "newton"))
for (optimizer in optimizers) {  # loads what mgcv loads lazily
  gam(list(y ~ s(x), ~ s(x)), gaulss(), data.frame(x = 1:50, y = sin(1:50 * 1:50)), optimizer = optimizer)
}
first <- seconds(optimizers[[1]])
times <- c(first, seconds(optimizers[[2]], first + 0.1))
best <- optimizers[[which.min(times)]]
cat(if (min(times) < 2) median(c(min(times), seconds(best), seconds(best))) else min(times))
