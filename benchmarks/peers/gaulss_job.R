# Seconds of mgcv's gaulss point fit by its quicker optimiser. Rscript gaulss_job.R DATA.csv MEAN SIGMA
suppressMessages(library(mgcv))
given <- commandArgs(TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
formulas <- list(as.formula(given[2]), as.formula(paste("~", given[3])))
seconds <- function(optimizer, limit = Inf) {
  setTimeLimit(elapsed = limit)
  on.exit(setTimeLimit())
  tryCatch(system.time(gam(formulas, gaulss(), table, optimizer = optimizer))[["elapsed"]], error = function(e) Inf)
}
invisible(gam(list(y ~ s(x), ~ s(x)), gaulss(), data.frame(x = 1:50, y = sin(1:50)), optimizer = "efs"))  # lazy loading
first <- seconds("efs")
times <- c(first, seconds(c("outer", "newton"), first + 0.1))
best <- list("efs", c("outer", "newton"))[[which.min(times)]]
cat(if (min(times) < 1) median(c(min(times), seconds(best), seconds(best))) else min(times))
