# The template's outputs. One that the parameters turn off is null.
#
# The provider makes every output unknown in any plan that updates the stack. That would replace
# whatever uses one, such as Traefik's task definition. So each is kept until its own cause changes.

locals {
  function_url = coalesce(var.function_url, "enabled")
  auth         = coalesce(var.auth, "token")

  changes_with = {
    "PrometheusUrl"      = local.function_url
    "TraefikUrl"         = local.function_url
    "StatusUrl"          = local.function_url
    "PrometheusSecret"   = local.auth
    "TraefikSecret"      = local.auth
    "Catalog"            = "nothing"
    "QueueUrl"           = "nothing"
    "DeadLetterQueueUrl" = "nothing"
    "ServePolicyArn"     = "nothing"
    "Source"             = try(length(var.reader_accounts), 0) > 0 ? "with a role" : "with no role"
    "Version"            = try(regex("Value: ([0-9]+[.][0-9]+[.].+)", local.template)[0], "none")
  }
  outputs = { for name, kept in terraform_data.output : name => kept.output }
}

resource "terraform_data" "output" {
  for_each         = local.changes_with
  input            = lookup(aws_cloudformation_stack.this.outputs, each.key, null)
  triggers_replace = [aws_cloudformation_stack.this.id, each.value]

  lifecycle {
    ignore_changes = [input]
  }
}

output "prometheus_url" {
  description = "The url of an http_sd_configs entry."
  value       = lookup(local.outputs, "PrometheusUrl", null)
}

output "traefik_url" {
  description = "The endpoint of Traefik's HTTP provider."
  value       = lookup(local.outputs, "TraefikUrl", null)
}

output "status_url" {
  description = "Counts, the last sweep, and what is held back."
  value       = lookup(local.outputs, "StatusUrl", null)
}

output "prometheus_secret" {
  description = "The ARN of the secret that holds Prometheus's token."
  value       = lookup(local.outputs, "PrometheusSecret", null)
}

output "traefik_secret" {
  description = "The ARN of the secret that holds Traefik's token."
  value       = lookup(local.outputs, "TraefikSecret", null)
}

output "catalog" {
  description = "The id of the stack's Cloud Map namespace."
  value       = lookup(local.outputs, "Catalog", null)
}

output "queue_url" {
  description = "The annotator's queue."
  value       = lookup(local.outputs, "QueueUrl", null)
}

output "dead_letter_queue_url" {
  description = "Messages that failed 10 times."
  value       = lookup(local.outputs, "DeadLetterQueueUrl", null)
}

output "serve_policy_arn" {
  description = "A managed policy for the role of a task that runs `cloudmap-sd serve`."
  value       = lookup(local.outputs, "ServePolicyArn", null)
}

output "source" {
  description = "This stack as an entry of another stack's sources."
  value       = lookup(local.outputs, "Source", null)
}

output "version" {
  description = "The release that is deployed."
  value       = lookup(local.outputs, "Version", null)
}
