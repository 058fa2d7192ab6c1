// Calls routes whose parameters and fields are not plain text, through the generated client.
package tour

import java.io.File
import java.time.OffsetDateTime
import java.time.ZoneOffset
import pabal.apis.*
import pabal.infrastructure.ApiClient
import pabal.infrastructure.ClientError
import pabal.infrastructure.ClientException
import pabal.models.*

fun main() {
    ApiClient.accessToken = System.getenv("PABAL_KEY")
    val url = System.getenv("PABAL_URL")
    val users = UsersApi(url)
    val messages = MessagesApi(url)

    val attributes = mapOf("city" to "Seoul", "age" to 31, "member" to true)
    users.putUser("kim", ProfileRequest(phone = "010-2000-0110", carrier = Carrier.skt, attributes = attributes))
    println(users.getUser("kim").attributes?.toSortedMap())

    val audience = Audience(attributes = mapOf("city" to listOf("Seoul"), "age" to AttributeRange(gte = 30)))
    val campaign = CampaignsApi(url).createCampaign(
        CampaignRequest(channel = Channel.sms, lane = Lane.bulk, body = "Hello", audience = audience)
    )
    println(campaign.report?.recipients)

    val request = MessageRequest(Channel.sms, listOf(Recipient(user = "kim")), body = "Hi", reference = "tour")
    val id = messages.send(request, "tour", idempotencyKeyLifetime = 60).ids[0]
    while (!messages.getMessage(id).`final`) Thread.sleep(50)
    val since = OffsetDateTime.now(ZoneOffset.ofHours(9)).minusHours(1)
    val page = messages.searchMessages(reference = "tour", status = Status.delivered, since = since, limit = 1)
    println(page.items.map { it.id } == listOf(id))

    println(StatsApi(url).getStats(since = since, step = StatsApi.StepGetStats._600, lane = Lane.realtime).step)
    println(RoutesApi(url).getRoute(Channel.sms).weights.keys)
    println(TemplatesApi(url).listTemplates(archived = true).items)
    println(AttachmentsApi(url).uploadAttachment(File("upload.txt").apply { writeText("hello") }).propertySize)

    try {
        messages.send(request.copy(body = "#{code}", variables = mapOf("other" to 1)))
    } catch (error: ClientException) {
        println("\"missing_variable\"" in (error.response as ClientError<*>).body.toString())
    }
}
