from django import template

from operations.monitoring import dashboard

register = template.Library()
register.simple_tag(dashboard.shared_panels, name="dashboard_panels")


@register.filter
def grouped(count: int) -> str:
    return f"{count:,}"
